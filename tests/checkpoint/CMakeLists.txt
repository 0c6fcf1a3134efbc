foreach(part files format mindspore)
  add_subdirectory(${part})
endforeach()
