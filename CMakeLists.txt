cmake_minimum_required(VERSION 3.28)
project(twinllm LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

set(TWINLLM_API_FLAGS -O2 CACHE STRING "Compiler flags for the bindings, which gain nothing from -O3")

include(cmake/binding_type.cmake)
include(cmake/cuda.cmake)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Threads REQUIRED)

# The core. A file's name says when it is built and with which instructions.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/cpp/*.cpp src/cpp/*.cu)
if(CMAKE_CUDA_COMPILER)
  list(FILTER core_sources EXCLUDE REGEX "_no_cuda\\.cpp$")
else()
  list(FILTER core_sources EXCLUDE REGEX "\\.cu$")
endif()
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(FILTER core_sources EXCLUDE REGEX "_avx[a-z0-9]+\\.cpp$")
endif()
set(avx2_flags -mavx2 -mfma -mf16c)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
set(avx512bf16_flags ${avx512_flags} -mavx512bf16)
foreach(source IN LISTS core_sources)
  if(source MATCHES "_(avx[a-z0-9]+)\\.cpp$")
    set_property(SOURCE ${source} PROPERTY COMPILE_OPTIONS ${${CMAKE_MATCH_1}_flags})
  endif()
endforeach()

add_library(twinllm_core STATIC ${core_sources})
target_include_directories(twinllm_core PUBLIC src/cpp)
target_link_libraries(twinllm_core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
# Designated initialisers leave members to their defaults on purpose.
target_compile_options(twinllm_core PUBLIC
                       "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>")
target_compile_options(twinllm_core PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)

# The API. It names no binding library, so both bindings link the same objects.
file(GLOB_RECURSE api_sources CONFIGURE_DEPENDS src/bindings_common/*.cpp)
add_library(twinllm_api OBJECT ${api_sources})
target_include_directories(twinllm_api PUBLIC src)
target_link_libraries(twinllm_api PUBLIC twinllm_core Python::Module)
target_compile_options(twinllm_api PRIVATE ${TWINLLM_API_FLAGS})

file(STRINGS pyproject.toml version REGEX "^version = ")
string(REGEX MATCH "[0-9][^\"]*" version "${version}")
set_property(
  SOURCE src/bindings_common/build_info.cpp
  PROPERTY COMPILE_DEFINITIONS
           TWINLLM_VERSION="${version}"
           TWINLLM_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}"
           TWINLLM_CUDA_VERSION="${cuda_version}"
           TWINLLM_CUDA_ARCHITECTURES="${cuda_architectures}")

# The binding. Either gives a file of the same name, so installing one replaces the other.
add_subdirectory(src/bindings_${binding})
target_link_libraries(twinllm_${binding} PRIVATE twinllm_api)
target_compile_options(twinllm_${binding} PRIVATE ${TWINLLM_API_FLAGS})
# Keeps the static CUDA runtime's symbols away from the one that torch loads.
target_link_options(twinllm_${binding} PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(twinllm_${binding} PROPERTIES OUTPUT_NAME bindings)
install(TARGETS twinllm_${binding} LIBRARY DESTINATION twinllm)
