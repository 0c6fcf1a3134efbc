target_sources(stepwell-bench PRIVATE
  absl_table.cpp adagrad.cpp insert.cpp lookup.cpp race.cpp)
