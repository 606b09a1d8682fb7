add_monograph_unittest(PlannerTests
  BufferTableTest.cpp
  CheckerTest.cpp
  PlannerTest.cpp
  LINK MonographPlanner)
