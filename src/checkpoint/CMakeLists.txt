stepwell_layer(checkpoint
  job.c
)
foreach(part files mindspore)
  add_subdirectory(${part})
endforeach()
