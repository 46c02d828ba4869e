# Enables CUDA when nvcc is found, and sets `cuda_version` and `cuda_architectures` (both empty
# without it).

# "80;90a", "8.0 9.0" and the like name the cards to compile for, and "none" leaves CUDA out.
set(wanted "${CUDA_ARCHITECTURES}")
if(wanted STREQUAL "")
  set(wanted "$ENV{TWINLLM_CUDA_ARCHITECTURES}")
endif()
if(SKBUILD)
  unset(CUDA_ARCHITECTURES CACHE)
endif()

if(wanted STREQUAL "none")
  unset(CMAKE_CUDA_COMPILER CACHE)
  message(STATUS "twinllm: CUDA is switched off, so this build is CPU-only")
  return()
endif()

find_program(CMAKE_CUDA_COMPILER NAMES $ENV{CUDACXX} nvcc
             HINTS $ENV{CUDA_HOME}/bin PATHS /usr/local/cuda/bin)
if(NOT CMAKE_CUDA_COMPILER AND NOT wanted STREQUAL "")
  message(FATAL_ERROR "CUDA_ARCHITECTURES asks for ${wanted}, but nvcc was not found; put it on "
                      "PATH or set CUDA_HOME")
elseif(NOT CMAKE_CUDA_COMPILER)
  message(WARNING "twinllm: nvcc was not found, so this build is CPU-only")
  return()
endif()

if(wanted STREQUAL "")
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE cards RESULT_VARIABLE failed ERROR_QUIET)
  if(NOT failed)
    string(REGEX MATCHALL "([89]|[1-9][0-9])\\.[0-9]" wanted "${cards}")
  endif()
endif()
if(wanted STREQUAL "")
  # Code for 80 runs on every 8.x card, and the driver compiles its PTX for any later one.
  set(CMAKE_CUDA_ARCHITECTURES 80 90a-real)
else()
  string(REPLACE "." "" wanted "${wanted}")
  string(REGEX REPLACE "[ ,]+" ";" wanted "${wanted}")
  foreach(architecture IN LISTS wanted)
    if(NOT architecture MATCHES "^([89]|[1-9][0-9])[0-9][af]?$")
      message(FATAL_ERROR "CUDA_ARCHITECTURES has '${architecture}'; name cards from 80 on, as in "
                          "'80;90', or say 'none' for a CPU-only build")
    endif()
  endforeach()
  # Hopper's warp-group matrix instructions exist in 90a only.
  list(TRANSFORM wanted REPLACE "^90$" 90a)
  list(REMOVE_DUPLICATES wanted)
  # The others keep their PTX, which the driver compiles for later cards.
  list(TRANSFORM wanted APPEND -real REGEX "[af]$" OUTPUT_VARIABLE CMAKE_CUDA_ARCHITECTURES)
endif()

set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_STANDARD_REQUIRED ON)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
enable_language(CUDA)

set(cuda_version ${CMAKE_CUDA_COMPILER_VERSION})
string(REPLACE "-real" "" cuda_architectures "${CMAKE_CUDA_ARCHITECTURES}")
list(JOIN cuda_architectures " " cuda_architectures)
message(STATUS "twinllm: CUDA ${cuda_version} for ${cuda_architectures}")
