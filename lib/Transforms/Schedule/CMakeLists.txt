add_monograph_library(MonographScheduleTransforms
  Geometry.cpp
  Holding.cpp
  Schedule.cpp
  SetTarget.cpp
  SharedMemory.cpp
  Tilings.cpp
  LINK_LIBS MonographGraphTransforms)
