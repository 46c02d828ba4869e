#pragma once

#include <cstddef>
#include <string>

#include "base/device.h"

/// The CUDA calls that the runtime is built on. gpu.cu makes them; in a build without CUDA,
/// gpu_no_cuda.cpp is linked in its place. Every `Device` here is a GPU.
namespace twinllm::runtime::gpu {

using EventHandle = void*;
/// A `cudaGraphExec_t`.
using GraphHandle = void*;

/// Why this process cannot use a GPU, and what to do about it; empty when it can.
std::string unavailable_reason();
int device_count();
Device current_device();
int num_multiprocessors(Device device);

/// Returns zeros, ready for use on any stream.
void* allocate(Device device, size_t bytes);
/// Waits for the work that is queued on the device, which may still use the memory.
void free(Device device, void* data) noexcept;
/// Page-locked zeros that kernels can address by the same pointer.
void* allocate_pinned(Device device, size_t bytes);
void free_pinned(Device device, void* data) noexcept;

StreamHandle create_stream(Device device);
void synchronize_stream(Device device, StreamHandle stream);
bool is_capturing(Device device, StreamHandle stream);
void copy(Device device, StreamHandle stream, void* to, const void* from, size_t bytes);
void set_zero(Device device, StreamHandle stream, void* data, size_t bytes);
/// Moves a graph to the GPU ahead of its first launch, which would otherwise pay for that.
void upload_graph(Device device, StreamHandle stream, GraphHandle graph);
void launch_graph(Device device, StreamHandle stream, GraphHandle graph);

EventHandle create_event(Device device, bool timing);
void destroy_event(Device device, EventHandle event) noexcept;
void record_event(Device device, StreamHandle stream, EventHandle event);
void wait_for_event(Device device, StreamHandle stream, EventHandle event);
void synchronize_event(EventHandle event);
bool is_event_done(EventHandle event);
float elapsed_ms(EventHandle start, EventHandle end);

}  // namespace twinllm::runtime::gpu
