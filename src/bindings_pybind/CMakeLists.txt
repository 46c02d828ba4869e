find_python_cmake_package(pybind11 --cmakedir)

# Link-time optimisation would take longer than the compile, and has nothing to work on here.
pybind11_add_module(twinllm_pybind NO_EXTRAS module.cpp)
