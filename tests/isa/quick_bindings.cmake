# Optimised, the bindings take half of a build's time, and no kernel is in them.
cmake_language(DEFER CALL target_compile_options _engine PRIVATE -O0)
