"""Compiler pipelines that shorten compilation.

Numba optimizes each function three times and generates its machine code, and then repeats that in
each caller. Here, a kernel is optimized once, together with its helpers. A helper is a *fragment*:
it is never run on its own, so it gets no machine code.
"""

import contextlib
import gc
import weakref
from types import SimpleNamespace

from llvmlite import binding, ir
from numba.core import (
    callwrapper,
    codegen,
    compiler,
    compiler_machinery,
    lowering,
    postproc,
    transforms,
    typed_passes,
    types,
)
from numba.core.ir import Block

from fastroot_kernels.runtime.linking import ArgumentTypes, Function, Signature
from fastroot_kernels.runtime.parallel import define_driver, has_task_range

# Kernels have no closures, array expressions, `with` blocks, `literally` or `literal_unroll`, and
# LLVM inlines their helpers.
_UNUSED_PASSES = {
    "inline_closure_likes",
    "nopython_rewrites",
    "with_lifting",
    "inline_inlinables",
    "find_literally",
    "literal_unroll",
    "make_function_op_code_to_jit_function",
}


class _KernelLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """A code library with one optimization pass, for code without reference counts to prune."""

    def _optimize_functions(self, module: binding.ModuleRef) -> None:
        """Only shrink `module`, which is cloned for each caller."""
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, self._codegen._pass_builder())

    def _optimize_final_module(self) -> None:
        pass_builder = self._codegen._pass_builder()
        pass_builder.getModulePassManager().run(self._final_module, pass_builder)


class _FragmentLibrary(_KernelLibrary):
    """A code library that holds LLVM IR for its callers, and generates no machine code."""

    codegen = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class _KernelLowering(lowering.Lower):  # type: ignore[misc]
    """Numba's lowering, with the parallel driver between Python and a kernel with a task range."""

    def lower_block(self, block: Block) -> None:
        """Lower each statement, without first formatting an error message for it."""
        self.pre_block(block)
        for statement in block.body:
            self.loc = statement.loc
            self.lower_inst(statement)
        self.post_block(block)

    def create_cpython_wrapper(self, release_gil: bool) -> None:
        module = self.context.create_module("wrapper")
        callee = ir.Function(module, self.function.function_type, self.function.name)
        if has_task_range(self.func_ir.func_id.func):
            callee = define_driver(callee)
        wrapper, _ = callwrapper.PyCallWrapper(
            self.context, module, callee, self.fndesc, self.env, self.call_helper, release_gil
        ).build()
        # The wrapper mostly calls C functions, so optimizing it gains almost nothing.
        wrapper.attributes.add("noinline")
        wrapper.attributes.add("optnone")
        self.library.add_ir_module(module)


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _KernelLoweringPass(typed_passes.NativeLowering):  # type: ignore[misc]
    _name = "fastroot_lowering"
    lowering_class = _KernelLowering


_get_call_type = types.Function.get_call_type
_run_postprocessor = postproc.PostProcessor.run
_CANONICAL_FUNCTIONS: weakref.WeakSet[object] = weakref.WeakSet()
_CALL_SIGNATURES: dict[object, Signature] = {}


def _get_memoized_call_type(
    function: types.Function, context: object, arguments: ArgumentTypes, keywords: dict[str, object]
) -> Signature:
    """Memoize the signature of a built-in operation, which Numba finds by trying every template."""
    key = function, *arguments, *dict(keywords).items()
    if key in _CALL_SIGNATURES:
        return _CALL_SIGNATURES[key]
    signature = _get_call_type(function, context, arguments, keywords)
    # An overload has its own implementation key, which depends on the caller's compiler flags.
    if signature and function.get_impl_key(signature) is function.typing_key:
        _CALL_SIGNATURES[key] = signature
    return signature


def _run_postprocessor_outside_kernels(
    postprocessor: postproc.PostProcessor, *arguments: bool, **options: bool
) -> None:
    """Skip the liveness analysis that follows most passes: no pass of a kernel reads it."""
    function = postprocessor.func_ir
    if not function.func_id.modname.startswith("fastroot_kernels."):
        _run_postprocessor(postprocessor, *arguments, **options)
    elif function not in _CANONICAL_FUNCTIONS:
        # LLVM makes nested, slower loops of one with several back edges, as from `continue`.
        function.blocks = transforms.canonicalize_cfg(function.blocks)
        _CANONICAL_FUNCTIONS.add(function)


def _enable_garbage_collection() -> None:
    """Move all objects to the oldest generation, so that enabling the collector scans nothing."""
    if not gc.get_freeze_count():
        gc.freeze()
        gc.unfreeze()
    gc.enable()


# They apply only while a kernel compiles, under Numba's compiler lock.
_METHOD_OVERRIDES = (
    (types.Function, "get_call_type", _get_memoized_call_type),
    (postproc.PostProcessor, "run", _run_postprocessor_outside_kernels),
)


class KernelCompiler(compiler.Compiler):  # type: ignore[misc]
    """Numba's pipeline without `_UNUSED_PASSES`, run with garbage collection disabled."""

    library_class = _KernelLibrary

    def define_pipelines(self) -> object:
        unused_passes = _UNUSED_PASSES
        if not self.state.flags.nrt:  # only a kernel that calls a user's function counts references
            unused_passes = unused_passes | {"ir_legalization"}  # it inserts `del` statements
            self.state.library = self.library_class(self.state.targetctx.codegen(), "kernel")
            self.state.library.enable_object_caching()
        [pipeline] = super().define_pipelines()
        pipeline.passes = [
            (_KernelLoweringPass if step is typed_passes.NativeLowering else step, description)
            for step, description in pipeline.passes
            if step.name() not in unused_passes
        ]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Function) -> object:
        with contextlib.ExitStack() as cleanup:
            if gc.isenabled():
                gc.disable()  # collection would take a tenth of the time, and free almost nothing
                cleanup.callback(_enable_garbage_collection)
            for owner, name, method in () if self.state.flags.nrt else _METHOD_OVERRIDES:
                cleanup.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, method)
            return super().compile_extra(function)


class FragmentCompiler(KernelCompiler):
    """The kernel pipeline, with a `_FragmentLibrary` as its output."""

    library_class = _FragmentLibrary
