// The engine's light containers, against the standard ones that they stand for.

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "lockstep/core/light/function.hpp"
#include "lockstep/core/light/lookup.hpp"
#include "lockstep/core/light/vector.hpp"
#include "support/catch.hpp"

namespace light_tests {
namespace {

using namespace lockstep::detail;

TEST_CASE("a light vector holds what a standard one does, through growth, copies and erasing") {
  const std::string first(40, 'a');  // Too long to be stored in the string itself.
  LightVector<std::string> light{first};
  std::vector<std::string> standard{first};
  for (std::size_t index = 0; index < 50; ++index) {
    light.push_back(light[index / 2]).append(std::to_string(index));
    standard.push_back(standard[index / 2] + std::to_string(index));
  }
  const LightVector<std::string> copy = light;
  CHECK(std::ranges::equal(light, standard));

  const auto odd = [](const std::string& text) { return text.size() % 2 == 1; };
  light.erase_if(odd);
  std::erase_if(standard, odd);
  CHECK(std::ranges::equal(light, standard));
  CHECK(std::ranges::equal(LightVector<int>(3), std::vector<int>(3)));
  CHECK(copy.size() == 51);
  CHECK(copy.at(0) == first);
  CHECK_THROWS_AS(copy.at(51), std::out_of_range);
}

TEST_CASE("a light vector destroys each element once") {
  const auto counted = std::make_shared<int>();
  {
    LightVector<std::shared_ptr<int>> list{counted, counted, counted};
    LightVector<std::shared_ptr<int>> other = list;
    other.append(list);
    CHECK(counted.use_count() == 1 + 3 + 6);
    list = std::move(other);
    list.pop_back();
    CHECK(counted.use_count() == 1 + 5);
  }
  CHECK(counted.use_count() == 1);
}

TEST_CASE("copies of a light function share its captures, and the last one frees them") {
  const auto counted = std::make_shared<int>(3);
  LightFunction<int(int)> scale = [counted](int x) { return *counted * x; };
  LightFunction<int(int)> copy = scale;
  CHECK(counted.use_count() == 2);
  scale = nullptr;
  CHECK(copy(5) == 15);
  copy = std::function<int(int)>();
  CHECK(counted.use_count() == 1);
  CHECK_FALSE(copy);
  CHECK_THROWS_AS(copy(5), std::bad_function_call);
}

TEST_CASE("a pointer map keeps each object's first value") {
  const std::array<char, 3> objects{};
  PointerMap<int> map;
  map.get_or_add(&objects[2], 7) += 1;
  map.get_or_add(&objects[1], 1);
  CHECK(map.get_or_add(&objects[2], 0) == 8);
  CHECK(map.at(&objects[1]) == 1);
  CHECK(map.find(objects.data()) == nullptr);
}

TEST_CASE("argsort keeps equal keys in their order") {
  std::vector<std::size_t> keys;
  std::array<std::vector<std::size_t>, 2> by_key;
  for (std::size_t index = 0; index < 100; ++index) {
    keys.push_back(index % 3 == 0 ? 1 : 0);
    by_key.at(keys.back()).push_back(index);
  }
  by_key[0].insert(by_key[0].end(), by_key[1].begin(), by_key[1].end());
  CHECK(argsort(keys) == by_key[0]);
}

}  // namespace
}  // namespace light_tests
