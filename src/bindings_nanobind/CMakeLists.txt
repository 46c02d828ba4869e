find_python_cmake_package(nanobind --cmake_dir)

# Its own domain keeps this module's settings and types apart from other nanobind extensions.
nanobind_add_module(twinllm_nanobind NB_STATIC NB_SUPPRESS_WARNINGS NOMINSIZE NOSTRIP
                    NB_DOMAIN twinllm module.cpp)
