target_sources(stepwell-bench PRIVATE
  clicks.cpp data.cpp huge_pages.cpp machine.cpp options.cpp report.cpp stepwell_table.cpp)
