"""The parallel driver, which runs a kernel's tasks on the threads of Numba's pool.

The driver is part of the Python entry point of each kernel that has a task range, and calls the
same machine code as a serial call. A parallel call therefore compiles and loads nothing further.
"""

import contextlib
import ctypes
import functools
import os

from llvmlite import binding, ir
from numba.core import callconv, cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.np.ufunc import parallel as thread_pool

from fastroot_kernels.runtime.linking import Builder, Dispatcher, Function, Value

_FIELD_COUNT = 6
# The indices of the int64 fields of a job, which is the state that the threads of one call share.
_PARALLEL_FOR, _THREAD_COUNT, _STEP, _NEXT_TASK, _NEXT_WORKER, _HAS_FAILED = range(_FIELD_COUNT)
_Job = ctypes.c_int64 * _FIELD_COUNT
# Numba's calling convention puts two output pointers before a kernel's parameters.
_TASK_START, _TASK_STOP, _WORKER = range(2, 5)
_INT64 = ir.IntType(64)
# parallel_for(body, arrays, dimensions, steps, data, inner_ndim, array_count, thread_count) calls
# body(arrays, dimensions, steps, data) at most `dimensions[0]` times.
_PARALLEL_FOR_TYPE = ir.FunctionType(ir.VoidType(), [_INT64] * 8)
_BODY_TYPE = ir.FunctionType(ir.VoidType(), [_INT64] * 4)

if hasattr(os, "register_at_fork"):  # a child would deadlock if another thread was compiling
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


@functools.cache
def _start_thread_pool() -> int:
    """Start Numba's threading layer, and return the address of its `parallel_for`."""
    # Numba omits this lock under the spawn start method. Creating it would fix the start method of
    # `multiprocessing`, and start a resource tracker process.
    if not thread_pool._backend_init_process_lock:
        thread_pool._backend_init_process_lock = contextlib.nullcontext()
    thread_pool._launch_threads()
    return int(binding.address_of_symbol("numba_parallel_for"))


def get_thread_count() -> int:
    """Return `numba.get_num_threads()`."""
    _start_thread_pool()
    return int(thread_pool._get_num_threads())


def has_task_range(kernel: Function) -> bool:
    """Return whether `kernel` starts with the parameters `task_start, task_stop, worker`."""
    return kernel.__code__.co_varnames[:3] == ("task_start", "task_stop", "worker")


def run_in_parallel(
    kernel: Dispatcher, tasks: range, thread_count: int, arguments: tuple[object, ...]
) -> None:
    """Run `kernel(task_start, task_stop, worker, *arguments)` over `tasks` on several threads.

    Each thread takes `tasks.step` tasks at a time. If one fails, the tasks run again serially,
    where the same draws raise the same exception in the caller's thread.
    """
    assert has_task_range(kernel)
    thread_limit = get_thread_count()
    job = _Job(_start_thread_pool(), min(thread_count, thread_limit), tasks.step, tasks.start)
    try:
        kernel(tasks.start, tasks.stop, -ctypes.addressof(job), *arguments)
    finally:
        thread_pool._set_num_threads(thread_limit)  # `parallel_for` overwrites it
    if job[_HAS_FAILED]:
        kernel(tasks.start, tasks.stop, 0, *arguments)


def define_driver(kernel: ir.Function) -> ir.Function:
    """Define a function with the parameters of `kernel`, in the same module.

    If its argument `worker` is negative, it runs the job at the address `-worker` on the thread
    pool. Otherwise it calls `kernel`.
    """
    driver = ir.Function(kernel.module, kernel.function_type, "driver")
    driver.linkage = "internal"
    builder = ir.IRBuilder(driver.append_basic_block())
    worker = driver.args[_WORKER]
    with builder.if_then(builder.icmp_signed(">=", worker, _INT64(0))):
        builder.ret(builder.call(kernel, driver.args, attrs=("noinline",)))
    frame = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, driver.args))
    body = _define_thread_body(kernel, frame.type)
    fields = _emit_field_pointers(builder, worker)
    parallel_for = builder.inttoptr(
        builder.load(fields[_PARALLEL_FOR]), _PARALLEL_FOR_TYPE.as_pointer()
    )
    body_address, dimensions, data = (
        builder.ptrtoint(pointer, _INT64) for pointer in (body, fields[_THREAD_COUNT], frame)
    )
    zero = _INT64(0)
    thread_count = builder.load(fields[_THREAD_COUNT])
    builder.call(
        parallel_for, [body_address, zero, dimensions, zero, data, zero, zero, thread_count]
    )
    builder.ret(callconv.RETCODE_NONE)
    return driver


def _emit_field_pointers(builder: Builder, worker: Value) -> list[Value]:
    """Return a pointer to each field of the job at the address `-worker`."""
    job = builder.inttoptr(builder.neg(worker), _INT64.as_pointer())
    return [builder.gep(job, [_INT64(index)]) for index in range(_FIELD_COUNT)]


def _define_thread_body(kernel: ir.Function, frame_type: ir.PointerType) -> ir.Function:
    """Define the loop of one thread, whose last argument points to the driver's arguments.

    It claims one step of tasks at a time, so that a slow thread delays no other, until none is left
    or `kernel` fails.
    """
    body = ir.Function(kernel.module, _BODY_TYPE, "thread_body")
    body.linkage = "internal"
    builder = ir.IRBuilder(body.append_basic_block())
    frame = builder.load(builder.inttoptr(body.args[-1], frame_type))
    arguments = cgutils.unpack_tuple(builder, frame, len(kernel.args))
    task_stop = arguments[_TASK_STOP]
    fields = _emit_field_pointers(builder, arguments[_WORKER])
    step = builder.load(fields[_STEP])
    for index in range(_TASK_START):
        arguments[index] = builder.alloca(arguments[index].type.pointee)
    arguments[_WORKER] = builder.atomic_rmw("add", fields[_NEXT_WORKER], _INT64(1), "monotonic")

    loop = body.append_basic_block()
    builder.branch(loop)
    builder.position_at_end(loop)
    start = builder.atomic_rmw("add", fields[_NEXT_TASK], step, "monotonic")
    with builder.if_then(builder.icmp_signed(">=", start, task_stop)):
        builder.ret_void()
    stop = builder.add(start, step)
    stop = builder.select(builder.icmp_signed("<", stop, task_stop), stop, task_stop)
    arguments[_TASK_START:_WORKER] = start, stop
    code = builder.call(kernel, arguments, attrs=("noinline",))
    convention = cpu_target.target_context.call_conv
    status = convention._get_return_status(builder, code, builder.load(arguments[1]))
    with builder.if_then(status.is_error):
        builder.store(_INT64(1), fields[_HAS_FAILED])
        builder.ret_void()
    builder.branch(loop)
    return body
