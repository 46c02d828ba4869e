#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "bindings_common/machinery/integer_lists.h"
#include "bindings_common/machinery/scalars.h"

namespace twinllm::bindings {

inline bool is_list_or_tuple(PyObject* source) {
  return PyList_Check(source) || PyTuple_Check(source);
}

/// Item `index` of a list or a tuple. Converting one item can run Python code that shortens a
/// list, so the caller checks the length before each.
template <typename T>
T load_item(PyObject* sequence, Py_ssize_t index, Call& call) {
  const Object item = Object::borrow(PySequence_Fast_GET_ITEM(sequence, index));
  try {
    return load<T>(item.get(), call);
  } catch (const ConversionError& error) {
    refuse_item(error, index);
  }
}

template <typename... Ts>
std::string join_names(const char* separator, Flow flow) {
  std::string text;
  ((text += (text.empty() ? "" : separator) + Convert<Ts>::name(flow)), ...);
  return text;
}

template <>
struct Convert<std::nullopt_t> {
  static Object dump(std::nullopt_t /*value*/) { return Object::none(); }
};

template <typename T>
struct Convert<std::optional<T>> {
  static std::string name(Flow flow) { return Convert<T>::name(flow) + " | None"; }
  static bool accepts(PyObject* source) { return source == Py_None || Convert<T>::accepts(source); }
  static std::optional<T> load(PyObject* source, Call& call) {
    if (source == Py_None) {
      return std::nullopt;
    }
    return bindings::load<T>(source, call);
  }
  static Object dump(std::optional<T> value) {
    return value ? Convert<T>::dump(*std::move(value)) : Object::none();
  }
};

/// A list of copies, so its items stay valid whatever happens to the vector.
template <typename T>
struct Convert<std::vector<T>> {
  static std::string name(Flow flow) {
    if (flow == Flow::kResult) {
      return "list[" + Convert<T>::name(flow) + "]";
    }
    return Integer<T> ? "twinllm.protocols.Integers"
                      : "collections.abc.Sequence[" + Convert<T>::name(flow) + "]";
  }
  static bool accepts(PyObject* source) {
    return Integer<T> ? is_integer_list(source) : is_list_or_tuple(source);
  }
  static std::vector<T> load(PyObject* source, Call& call) {
    if constexpr (Integer<T>) {
      return load_integer_list<T>(source, call);
    } else {
      if (!is_list_or_tuple(source)) {
        refuse_type("a list or a tuple", source);
      }
      std::vector<T> items;
      items.reserve(PySequence_Fast_GET_SIZE(source));
      for (Py_ssize_t index = 0; index < PySequence_Fast_GET_SIZE(source); ++index) {
        items.push_back(load_item<T>(source, index, call));
      }
      return items;
    }
  }
  static Object dump(std::vector<T> items) {
    Object list = Object::steal(PyList_New(std::ssize(items)));
    for (Py_ssize_t index = 0; index < std::ssize(items); ++index) {
      PyList_SET_ITEM(list.get(), index, Convert<T>::dump(std::move(items[index])).release());
    }
    return list;
  }
};

template <typename Map, typename Key, typename Value>
struct ConvertMap {
  static std::string name(Flow flow) { return "dict[" + join_names<Key, Value>(", ", flow) + "]"; }
  static bool accepts(PyObject* source) { return PyDict_Check(source); }
  static Map load(PyObject* source, Call& call) {
    if (!accepts(source)) {
      refuse_type("a dict", source);
    }
    const Object snapshot = Object::steal(PyDict_Copy(source));
    Map map;
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t position = 0; PyDict_Next(snapshot.get(), &position, &key, &value) != 0;) {
      Key loaded_key = load_part<Key>("'s keys", key, call);
      map.insert_or_assign(std::move(loaded_key), load_part<Value>("'s values", value, call));
    }
    return map;
  }
  static Object dump(const Map& map) {
    Object dict = Object::steal(PyDict_New());
    for (const auto& [key, value] : map) {
      check_status(PyDict_SetItem(dict.get(), Convert<Key>::dump(key).get(),
                                  Convert<Value>::dump(value).get()));
    }
    return dict;
  }

 private:
  template <typename T>
  static T load_part(const char* part, PyObject* source, Call& call) {
    try {
      return bindings::load<T>(source, call);
    } catch (const ConversionError& error) {
      throw ConversionError{error.exception_type, part + error.problem};
    }
  }
};

template <typename Key, typename Value>
struct Convert<std::map<Key, Value>> : ConvertMap<std::map<Key, Value>, Key, Value> {};

template <typename Key, typename Value>
struct Convert<std::unordered_map<Key, Value>>
    : ConvertMap<std::unordered_map<Key, Value>, Key, Value> {};

template <typename Tuple, typename... Ts>
struct ConvertTuple {
  static std::string name(Flow flow) { return "tuple[" + join_names<Ts...>(", ", flow) + "]"; }
  static bool accepts(PyObject* source) { return is_list_or_tuple(source); }
  static Tuple load(PyObject* source, Call& call) {
    if (!accepts(source)) {
      refuse_type("a tuple", source);
    }
    const Object items = Object::steal(PySequence_Tuple(source));
    if (PyTuple_GET_SIZE(items.get()) != sizeof...(Ts)) {
      refuse_value("a tuple of " + std::to_string(sizeof...(Ts)), source);
    }
    return [&]<size_t... Index>(std::index_sequence<Index...>) {
      return Tuple{load_item<Ts>(items.get(), Index, call)...};
    }(std::index_sequence_for<Ts...>{});
  }
  static Object dump(Tuple value) {
    const auto pack = [](Ts&... items) {
      return Object::steal(
          PyTuple_Pack(sizeof...(Ts), Convert<Ts>::dump(std::move(items)).get()...));
    };
    return std::apply(pack, value);
  }
};

template <typename First, typename Second>
struct Convert<std::pair<First, Second>> : ConvertTuple<std::pair<First, Second>, First, Second> {};

template <typename... Ts>
struct Convert<std::tuple<Ts...>> : ConvertTuple<std::tuple<Ts...>, Ts...> {};

/// Takes the first alternative that accepts the object.
template <typename... Ts>
struct Convert<std::variant<Ts...>> {
  using Variant = std::variant<Ts...>;

  static std::string name(Flow flow) { return join_names<Ts...>(" | ", flow); }
  static bool accepts(PyObject* source) { return (Convert<Ts>::accepts(source) || ...); }
  template <size_t Index = 0>
  static Variant load(PyObject* source, Call& call) {
    if constexpr (Index == sizeof...(Ts)) {
      refuse_type(name(Flow::kResult), source);
    } else {
      using T = std::variant_alternative_t<Index, Variant>;
      if (Convert<T>::accepts(source)) {
        return Variant(std::in_place_index<Index>, bindings::load<T>(source, call));
      }
      return load<Index + 1>(source, call);
    }
  }
  static Object dump(Variant value) {
    return std::visit([](auto& held) { return bindings::dump(std::move(held)); }, value);
  }
};

}  // namespace twinllm::bindings
