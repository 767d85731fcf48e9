# Fails as the configuration of Debian's glslang-dev does without glslang-tools.
message(FATAL_ERROR "The imported target \"glslang::glslangValidator\" references the file
   \"/nowhere/glslangValidator\"
but this file does not exist.")
