// With 20 alternatives, making these objects in Python takes longer than a GPU's step.
#include "base/error.h"
#include "bindings_common/api.h"
#include "executor/token_log_probs.h"

namespace twinllm::bindings {
namespace {

class LogprobMaker {
 public:
  LogprobMaker(const Object& type, const Object& tokenizer)
      : type_(reinterpret_cast<PyTypeObject*>(type.get())) {
    if (!PyType_Check(type.get()) || type_->tp_new != PyBaseObject_Type.tp_new) {
      raise(PyExc_TypeError, "logprob_type must be a plain class");
    }
    if (tokenizer.get() != Py_None) {
      known_texts_ = tokenizer.attribute("known_texts");
      token_text_ = tokenizer.attribute("token_text");
    }
  }

  /// Borrowed, and None if there is none.
  [[nodiscard]] PyObject* known_text(int32_t token) const {
    PyObject* const list = known_texts_.get();
    const bool is_listed = PyList_Check(list) && token >= 0 && token < PyList_GET_SIZE(list);
    return is_listed ? PyList_GET_ITEM(list, token) : Py_None;
  }

  void add(const Object& dict, int32_t token, float log_prob, int32_t rank) const {
    const Object key = dump(token);
    const Object entry = Object::steal(type_->tp_new(type_, no_arguments_.get(), nullptr));
    set(entry, logprob_, dump(double{log_prob}));
    set(entry, rank_, dump(rank));
    set(entry, decoded_token_, text(token, key));
    // Numbers and a text make no cycle, and so many tracked objects would set off full collections.
    if (PyObject_GC_IsTracked(entry.get()) != 0) {
      PyObject_GC_UnTrack(entry.get());
    }
    check_status(PyDict_SetItem(dict.get(), key.get(), entry.get()));
  }

 private:
  [[nodiscard]] Object text(int32_t token, const Object& key) const {
    PyObject* const known = known_text(token);
    return known != Py_None || !token_text_
               ? Object::borrow(known)
               : Object::steal(PyObject_CallOneArg(token_text_.get(), key.get()));
  }

  static Object interned(const char* name) {
    return Object::steal(PyUnicode_InternFromString(name));
  }
  static void set(const Object& entry, const Object& name, const Object& value) {
    check_status(PyObject_SetAttr(entry.get(), name.get(), value.get()));
  }

  PyTypeObject* type_;
  Object known_texts_ = Object::none();
  Object token_text_;
  Object no_arguments_ = Object::steal(PyTuple_New(0));
  Object logprob_ = interned("logprob");
  Object rank_ = interned("rank");
  Object decoded_token_ = interned("decoded_token");
};

std::vector<Object> logprob_dicts(const std::vector<int32_t>& tokens,
                                  const std::vector<const TokenLogProbs*>& entries,
                                  const Object& logprob_type, const Object& tokenizer) {
  require(tokens.size() <= entries.size(), "there are ", tokens.size(), " tokens but ",
          entries.size(), " entries");
  const LogprobMaker maker(logprob_type, tokenizer);
  std::vector<Object> dicts;
  for (size_t index = 0; index < tokens.size(); ++index) {
    const TokenLogProbs& entry = *entries[index];
    // The texts are scattered over the heap, and waiting for each in turn doubles the time.
    for (const int32_t token : entry.top_token_ids) {
      __builtin_prefetch(maker.known_text(token));
    }
    const Object& dict = dicts.emplace_back(Object::steal(PyDict_New()));
    maker.add(dict, tokens[index], entry.log_prob, entry.rank);
    for (int32_t place = 0; place < std::ssize(entry.top_token_ids); ++place) {
      maker.add(dict, entry.top_token_ids[place], entry.top_log_probs.at(place), place + 1);
    }
  }
  return dicts;
}

void bind(Module& m) {
  m.function("_logprob_dicts", logprob_dicts,
             "For each token, a dict from its id, and those of its alternatives, to a "
             "`logprob_type` with `logprob`, `rank` and `decoded_token` set. `__init__` is not "
             "called. Texts come from the `known_texts` or `token_text` of `tokenizer`, unless it "
             "is None.",
             {"tokens", "entries", "logprob_type", "tokenizer"});
}

const Registration kRegistration("executor", bind);

}  // namespace
}  // namespace twinllm::bindings
