# Given as CMAKE_PROJECT_INCLUDE, makes a build whose wider x86 sets run over this folder's headers.
function(use_models)
  set(models ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  foreach(isa IN LISTS GPTKERN_ISAS)
    get_target_property(flags kernels_${isa} COMPILE_OPTIONS)
    list(FILTER flags EXCLUDE REGEX "^-mavx(512|vnni)")
    set_target_properties(kernels_${isa} PROPERTIES COMPILE_OPTIONS "${flags};-O1;-Wno-psabi")
    target_include_directories(kernels_${isa} BEFORE PRIVATE ${models})
  endforeach()
  set_source_files_properties(csrc/cpu/dispatch.cpp TARGET_DIRECTORY gptkern_cpu
    PROPERTIES INCLUDE_DIRECTORIES ${models})
endfunction()

cmake_language(DEFER CALL use_models)
