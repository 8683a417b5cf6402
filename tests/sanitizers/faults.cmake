include(${CMAKE_CURRENT_LIST_DIR}/../isa/quick_bindings.cmake)

add_executable(faults ${CMAKE_CURRENT_LIST_DIR}/faults.cpp)
target_compile_features(faults PRIVATE cxx_std_20)
target_link_libraries(faults PRIVATE gptkern_cpu)
