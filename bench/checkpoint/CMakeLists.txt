target_sources(stepwell-bench PRIVATE
  save_and_load.cpp steps.cpp)
