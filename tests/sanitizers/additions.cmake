# What a sanitized build has beyond the real one.
include(${CMAKE_CURRENT_LIST_DIR}/../isa/quick_bindings.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/../isa/unity.cmake)

add_library(throwing_new OBJECT ${CMAKE_CURRENT_LIST_DIR}/throwing_new.cpp)
set_target_properties(throwing_new PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_options(throwing_new INTERFACE LINKER:--wrap=_Znwm)
cmake_language(DEFER CALL target_link_libraries _engine PRIVATE throwing_new)

add_executable(faults ${CMAKE_CURRENT_LIST_DIR}/faults.cpp)
target_compile_features(faults PRIVATE cxx_std_20)
target_link_libraries(faults PRIVATE gptkern_cpu)
