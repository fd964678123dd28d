# Writes to ${OUTPUT} a program that runs both sides of the diff in the README, which is ${PAGES}.

cmake_minimum_required(VERSION 3.21)
include(${CMAKE_CURRENT_LIST_DIR}/extract.cmake)

string(REPLACE "int main(" "void run(" programs "${programs}")
file(WRITE ${OUTPUT} "${includes}${programs}int main() { program_1::run(); program_2::run(); }\n")
