#include "bindings_common/machinery/durations.h"

#include <datetime.h>

#include <algorithm>
#include <cmath>

#include "bindings_common/machinery/scalars.h"

namespace twinllm::bindings {
namespace {

using std::chrono::days;
using std::chrono::microseconds;
using std::chrono::seconds;
/// Exact up to `kForever`, and cannot overflow.
using Microseconds = std::chrono::duration<double, std::micro>;

void import_datetime() {
  if (PyDateTimeAPI == nullptr) {
    PyDateTime_IMPORT;
    if (PyDateTimeAPI == nullptr) {
      throw PythonError{};
    }
  }
}

bool is_timedelta(PyObject* source) {
  import_datetime();
  return PyDelta_Check(source);
}

Microseconds read(PyObject* source, Call& call) {
  if (is_timedelta(source)) {
    return Microseconds(days(PyDateTime_DELTA_GET_DAYS(source))) +
           seconds(PyDateTime_DELTA_GET_SECONDS(source)) +
           microseconds(PyDateTime_DELTA_GET_MICROSECONDS(source));
  }
  if (!Convert<double>::accepts(source)) {
    refuse_type("a timedelta or a number of seconds", source);
  }
  return std::chrono::duration<double>(Convert<double>::load(source, call));
}

}  // namespace

bool is_duration(PyObject* source) {
  return is_timedelta(source) || Convert<double>::accepts(source);
}

microseconds load_duration(PyObject* source, Call& call) {
  const Microseconds duration = read(source, call);
  if (std::isnan(duration.count()) || duration.count() < 0) {
    refuse_value("a duration of zero or more", source);
  }
  return std::chrono::round<microseconds>(std::min<Microseconds>(duration, kForever));
}

Object dump_duration(Microseconds duration) {
  import_datetime();
  if (duration >= kForever) {
    return Object::borrow(reinterpret_cast<PyObject*>(PyDateTimeAPI->DeltaType)).attribute("max");
  }
  const auto total = std::chrono::round<microseconds>(duration);
  return Object::steal(PyDelta_FromDSU(static_cast<int>(total / days(1)),
                                       static_cast<int>(total % days(1) / seconds(1)),
                                       static_cast<int>((total % seconds(1)).count())));
}

}  // namespace twinllm::bindings
