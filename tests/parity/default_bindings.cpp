// One small API, bound the way each library's tutorial would. With NANOBIND undefined: pybind11.
#ifdef NANOBIND
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
namespace lib = nanobind;
#define MODULE NB_MODULE
#define DEF_FIELD def_rw
using Arithmetic = lib::is_arithmetic;
#else
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
namespace lib = pybind11;
#define MODULE PYBIND11_MODULE
#define DEF_FIELD def_readwrite
using Arithmetic = lib::arithmetic;
#endif

#include <numeric>
#include <string>
#include <vector>

namespace {

enum class Mode { kOff, kOn };
enum Level { kLow, kHigh };

struct Cell {
  int size = 1;
  bool operator==(const Cell&) const = default;
};

struct Session {};

struct Odd {};

void bind_cell(lib::module_& m) {
  lib::class_<Cell> cell(m, "Cell");
  cell.def(lib::init<int>(), lib::arg("size") = 1)
      .DEF_FIELD("size", &Cell::size)
      .def("__eq__", &Cell::operator==, lib::is_operator());
#ifdef NANOBIND
  cell.def("__getstate__", [](const Cell& self) { return lib::make_tuple(self.size); })
      .def("__setstate__",
           [](Cell& self, const lib::tuple& state) { new (&self) Cell{lib::cast<int>(state[0])}; });
#else
  cell.def(lib::pickle([](const Cell& self) { return lib::make_tuple(self.size); },
                       [](const lib::tuple& state) { return Cell{lib::cast<int>(state[0])}; }));
#endif
}

void bind_arrays(lib::module_& m) {
#ifdef NANOBIND
  m.def("first", [](const lib::ndarray<double, lib::ndim<1>>& values) { return values(0); });
  m.def("fill", [](const lib::ndarray<double, lib::ndim<1>, lib::c_contig>& out) { out(0) = 7; });
#else
  m.def("first", [](const lib::array_t<double>& values) { return values.unchecked<1>()(0); });
  m.def("fill", [](lib::array_t<double> out) { out.mutable_unchecked<1>()(0) = 7; });
#endif
}

}  // namespace

MODULE(sample, m) {
  lib::enum_<Mode>(m, "Mode").value("OFF", Mode::kOff).value("ON", Mode::kOn);
  lib::enum_<Level>(m, "Level", Arithmetic()).value("LOW", kLow).value("HIGH", kHigh);
  bind_cell(m);
  bind_arrays(m);
  lib::class_<Session>(m, "Session")
      .def(lib::init<>())
      .def("__enter__", [](const Session&) {})
      .def("__exit__", [](const Session&, lib::handle, lib::handle, lib::handle) {});

  m.def("twice", [](int value) { return 2LL * value; }, lib::arg("value"));
  m.def("negate", [](bool value) { return !value; });
  m.def("length", [](const std::string& text) { return text.size(); });
  m.def("total", [](const std::vector<int>& all) { return std::reduce(all.begin(), all.end()); });
  m.def("size_of", [](const Cell* cell) { return cell == nullptr ? 0 : cell->size; });
  m.def("is_on", [](Mode mode) { return mode == Mode::kOn; }, lib::arg("mode") = Mode::kOn);
  m.def("check", [](int value) {
    if (value < 0) {
      throw Odd{};
    }
  });
  m.def_submodule("inner").def("scale", [](double by) { return by; }, lib::arg("by") = 0.5);
}
