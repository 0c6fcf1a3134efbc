target_sources(stepwell-bench PRIVATE
  absl_table.cpp adagrad.cpp gather.cpp insert.cpp lookup.cpp race.cpp)
