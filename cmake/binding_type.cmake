# Sets `binding` to nanobind or pybind.

if(NOT "${BINDING_TYPE}" STREQUAL "")
  set(binding "${BINDING_TYPE}")
elseif(NOT "$ENV{TWINLLM_BINDING_TYPE}" STREQUAL "")
  set(binding "$ENV{TWINLLM_BINDING_TYPE}")
else()
  set(binding nanobind)
endif()
# A build folder that pip keeps must not remember the choice, or dropping the flag would do nothing.
if(SKBUILD)
  unset(BINDING_TYPE CACHE)
endif()

if(binding STREQUAL "pybind11")
  set(binding pybind)
endif()
if(NOT binding MATCHES "^(nanobind|pybind)$")
  message(FATAL_ERROR
          "BINDING_TYPE is '${binding}'; the choices are nanobind and pybind (or pybind11)")
endif()
message(STATUS "twinllm: binding with ${binding}")

# Finds the CMake files of a Python package, which prints their folder when given `flag`.
macro(find_python_cmake_package name flag)
  execute_process(COMMAND "${Python_EXECUTABLE}" -m ${name} ${flag} OUTPUT_VARIABLE ${name}_DIR
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  find_package(${name} CONFIG REQUIRED)
endmacro()
