# The Makefile's long checks. The host sanitizers' builds take GCC and leave CUDA out.

.PHONY: soak asan tsan memcheck racecheck $(BINDINGS:%=soak-%) $(BINDINGS:%=asan-%)
.PHONY: $(BINDINGS:%=tsan-%)

SOAK_TESTS := tests/executor/test_executor_soak.py tests/llm/test_llm_soak.py
ASAN_TESTS := tests/bindings tests/batch_manager tests/executor tests/kernels tests/moe \
    tests/ranks/test_replay_steps.py tests/ranks/test_user_buffers.py tests/llm/test_llm_soak.py
TSAN_TESTS := tests/executor tests/llm/test_llm_soak.py

sanitized = -C cmake.define.CUDA_ARCHITECTURES=none -C cmake.build-type=None \
    -C install.strip=false -C cmake.define.TWINLLM_API_FLAGS=-O0 \
    -C "cmake.define.CMAKE_CXX_FLAGS=-O1 -g1 -fno-omit-frame-pointer -fno-sanitize-recover=all \
    -D_GLIBCXX_ASSERTIONS -fsanitize=$(1)"
comma := ,
# Python is not built with the sanitizer, so its runtime is loaded first. It wraps libstdc++'s throw.
preload = LD_PRELOAD="$$($(CXX) -print-file-name=lib$(1).so) $$($(CXX) -print-file-name=libstdc++.so)"
# A report ends the process, and would be lost in a captured file descriptor.
sanitized_pytest = -m pytest --capture=sys $(PYTEST_ARGS)

soak: $(BINDINGS:%=soak-%)

$(BINDINGS:%=soak-%): soak-%: $(call needs,test) build-%
	TWINLLM_SOAK_REQUESTS=$(SOAK_REQUESTS) TWINLLM_EXPECTED_BINDING=$* $(call python_with,$*) \
	    -m pytest --capture=no $(SOAK_TESTS) $(PYTEST_ARGS)

asan: $(BINDINGS:%=asan-%)

# Python and torch keep memory at exit on purpose; the suite counts leaked objects by itself.
# Some tests ask for more memory than there is, and expect an error.
$(BINDINGS:%=asan-%): asan-%: $(call needs,test)
	$(call install,$*,address-$*,address,$(call sanitized,address$(comma)undefined))
	$(call preload,asan) PYTHONMALLOC=malloc UBSAN_OPTIONS=print_stacktrace=1 \
	    ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 TWINLLM_EXPECTED_BINDING=$* \
	    $(call python_with,address-$*) $(sanitized_pytest) $(ASAN_TESTS)

tsan: $(BINDINGS:%=tsan-%)

# The sanitizer cannot see how OpenMP's threads wait for each other, so there are none.
$(BINDINGS:%=tsan-%): tsan-%: $(call needs,test)
	$(call install,$*,thread-$*,thread,$(call sanitized,thread))
	$(call preload,tsan) OMP_NUM_THREADS=1 TWINLLM_EXPECTED_BINDING=$* \
	    TSAN_OPTIONS="halt_on_error=1:allocator_may_return_null=1:suppressions='$(CURDIR)/tests/tsan_suppressions.txt'" \
	    $(call python_with,thread-$*) $(sanitized_pytest) $(TSAN_TESTS)

# On a GPU, and only for twinllm's own kernels. The card's memory runs out without the limit, and
# with host backtraces, which keep Python's frames and their tensors alive. Without torch's cache
# each tensor is an allocation of its own, whose bounds memcheck knows.
memcheck: sanitizer_environment := PYTORCH_NO_CUDA_MEMORY_CACHING=1
# racecheck would take too long on the large cases, so it gets small ones of each kernel.
racecheck: selection := -k '(not float32 and not (float16 and not bfloat16) and (kinds_of_step \
    or prefixes_attended or many-short-7 or many-prompts-4 or about-12-4 or test_every_fusion \
    or test_row_kernels or experts_match or logprobs_are or greedy_is)) or test_adjustments \
    or filters_at or (every_tiling and 13)'
memcheck racecheck: $(call needs,test) build-$(BINDING)
	PYTHONPATH=$(abspath build/site/$(BINDING))$${PYTHONPATH:+:$$PYTHONPATH} \
	    $(sanitizer_environment) compute-sanitizer --tool $@ --force-synchronization-limit 1 \
	    --show-backtrace device --target-processes all --kernel-name kns=twinllm \
	    --error-exitcode 1 $(python) -m pytest -m gpu tests/kernels $(selection) $(PYTEST_ARGS)
