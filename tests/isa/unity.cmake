# Compiles each folder of the engine as one file, since the standard headers are most of a file's
# time. So two files in a folder cannot give different things the same name. The kernels stay apart.
function(unite_folders target)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  # <windows.h> is full of macros, and GCC warns of the pool's private types in an included file.
  list(FILTER sources EXCLUDE REGEX "system/|thread_pool")
  get_target_property(root ${target} SOURCE_DIR)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER "all_${folder}" group)
    set_source_files_properties(${root}/${source} TARGET_DIRECTORY ${target}
      PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  target_compile_options(${target} PRIVATE -Wno-shadow)  # it would compare the names of two files
endfunction()

cmake_language(DEFER CALL unite_folders gptkern_core)
cmake_language(DEFER CALL unite_folders gptkern_cpu)
