lockstep_suite(jinja)
