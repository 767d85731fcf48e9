# Checks that COMPILER refuses SOURCE with MACRO defined, that the first error matches MESSAGE, and that the
# compiler says no more than MOST_CHARACTERS in all. ROOT is the project's folder.
cmake_minimum_required(VERSION 3.25)

# Relative paths keep the length the same wherever the project is.
execute_process(
  COMMAND ${COMPILER} -std=c++20 -fsyntax-only -D${MACRO} -Iinclude -Ibackends/cpu/include tests/compile/${SOURCE}
  WORKING_DIRECTORY ${ROOT} RESULT_VARIABLE status ERROR_VARIABLE output)
string(REGEX MATCH "error: [^\n]*" first_error "${output}")
string(LENGTH "${output}" length)

if(status EQUAL 0)
  message(FATAL_ERROR "${SOURCE} compiled with ${MACRO}")
elseif(NOT first_error MATCHES "${MESSAGE}")
  message(FATAL_ERROR "expected '${MESSAGE}' in the first error, got:\n${output}")
elseif(MOST_CHARACTERS AND length GREATER MOST_CHARACTERS)
  message(FATAL_ERROR "expected at most ${MOST_CHARACTERS} characters, got ${length}:\n${output}")
endif()
