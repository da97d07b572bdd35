"""The change that each kind of finding asks for."""

from collections.abc import Collection

_MIXED = (
    "The prefill's FLOPs bound a mixed step, and its decodes wait for them. A lower {} shortens "
    "that wait, but delays the first token. A prefix cache saves shared tokens."
)
_SHAPES = "For a dense model's floor, record once more with {} and {}."

#: By kind, a remedy for each fact about the run that changes it, and under "" for any run. A
#: rewrite of a kernel is its own remedy, and the search that found it supplies the words.
_REMEDIES = {
    "narrow_bus": {"": "Use a {ddr_axi_width}-bit bus: --ddr-axi-width {ddr_axi_width}."},
    "queue_full": {"": "Use a machine with {els_slots} ELS slots: --set els_slots={els_slots}."},
    "in_order_queue": {"": "If they are needed only later, issue them where the queue is idle."},
    "launch_bound": {
        "xla": "Put more of the step into one jitted call. XLA replays its kernels as a graph "
        "where --xla_gpu_enable_command_buffer allows.",
        "vllm, graphed": "Graph the rest of the step too, with cudagraph_mode FULL_AND_PIECEWISE, "
        "and prepare the next step meanwhile, with --async-scheduling.",
        "vllm": "Let vLLM graph this step: run without --enforce-eager, and with "
        "cudagraph_capture_sizes that reach this many tokens.",
        "graphed": "Move the launches that are outside the graphs into them.",
        "sglang, decode": "Let SGLang graph this step: run without --disable-cuda-graph, and with "
        "a --cuda-graph-max-bs that reaches this batch.",
        "sglang": "Graph prefills too, with --enable-piecewise-cuda-graph, or batch more tokens.",
        "cuda, pytorch, compiled": "The model is compiled, but not graphed: give torch.compile "
        "mode='reduce-overhead'.",
        "cuda, pytorch": "Capture the step as a CUDA graph, with torch.cuda.graph or "
        "torch.compile(mode='reduce-overhead').",
        "cuda": "Capture the step as a CUDA graph.",
        "": "Launch fewer and larger kernels, or the step as one graph if the runtime can.",
    },
    "blocking_sync": {
        "vllm": "Prepare the next step while this one runs: --async-scheduling.",
        "sglang": "Prepare the next step while this one runs: leave the overlap scheduler on.",
        "xla": "Do not wait for each result: call block_until_ready, or read a value, less often.",
        "many": "Take every wait out of the loop: keep values on the device, and copy without "
        "waiting.",
        "free": "Freeing memory waits for the device. Keep the buffer, and use it again.",
        "bare": "Drop this wait, or make it once after many steps. To time work, record events.",
        "pytorch, to device": "The memory is pinned already, so only add non_blocking=True.",
        "to device": "The memory is pinned already, so only use a call that does not wait.",
        "computes": "The op needs a result on the host, such as its output's size. Use a form "
        "with fixed shapes, such as a mask.",
        "small": "Do not wait here: keep the value on the device, and read it less often.",
        "pytorch, to host": "Copy into pinned memory with non_blocking=True, and wait only when "
        "the host needs the data.",
        "to host": "Copy into pinned memory with a call that does not wait, and wait only when "
        "the host needs the data.",
        "": "Do not wait here: keep the value on the device, and read it less often.",
    },
    "pageable_copy": {
        "xla": "Put the next batch on the device ahead of its step, with jax.device_put.",
        "small": "These are a few values. Make them on the device, or copy them only once.",
        "pytorch": "Copy from pinned memory without waiting: pin_memory=True, and "
        "non_blocking=True.",
        "": "Copy from pinned memory, with a call that does not wait.",
    },
    "data_loader": {
        "workers": "The DataLoader's workers fall behind. Raise num_workers, keep them with "
        "persistent_workers=True, or make a sample cheaper to prepare.",
        "": "Prepare batches ahead of time: give the DataLoader num_workers.",
    },
    "slow_host_op": {
        "recurs": "It recurs, so it is no set-up. Move its work to the device, or run it on "
        "another thread, ahead of the step that needs it.",
        "": "If it is set-up, warm up before you record. Otherwise move its work to another "
        "thread.",
    },
    "warm_up": {"": "Run a few steps to warm up, with every shape of input, before you record."},
    "unfused": {
        "attention": "Call torch.nn.functional.scaled_dot_product_attention.",
        "fusable optimizer": "Give the optimizer fused=True.",
        "optimizer": "Use a fused optimizer, or compile its step with torch.compile.",
        "vllm": "These ops are outside vLLM's compiled model. Run without --enforce-eager, or join "
        "them in a custom op.",
        "sglang": "Join them with --enable-torch-compile, or in a custom kernel.",
        "pytorch, compiled": "These ops run outside the compiled code. Compile them too, and look "
        "for graph breaks with TORCH_LOGS=graph_breaks.",
        "pytorch": "Join them with torch.compile.",
        "": "Join each chain into one kernel, by hand or with a compiler.",
    },
    "precision": {
        "serving": "Serve 8-bit weights, as with --quantization fp8, and check the answers.",
        "xla": "Compute in bfloat16, or lower jax_default_matmul_precision. Check the accuracy.",
        "pytorch, tf32": "Run in bf16 under torch.autocast, and check the accuracy. For about half "
        "that rate, allow TF32: torch.set_float32_matmul_precision('high').",
        "pytorch": "Run in 16 bits under torch.autocast, and check the accuracy.",
        "tf32": "Multiply in bf16, or in TF32 for about half that rate, and check the accuracy.",
        "": "Multiply in fp16 or bf16, and check the accuracy.",
    },
    "small_batch": {
        "vllm": "For throughput, send more requests at once, and raise --max-num-seqs if it is "
        "reached. For one request's speed, use speculative decoding.",
        "sglang": "For throughput, send more requests at once, and raise --max-running-requests "
        "if it is reached. For one request's speed, use speculative decoding.",
        "": "For throughput, send more requests at once, and raise the server's limit on them if "
        "it is reached. For one request's speed, use speculative decoding.",
    },
    # No finding, but what bounds a server's step.
    "serving": {
        "idle": "So the host bounds the step more than any kernel does.",
        "decode, many, attention": "A decode step has so many tokens that a larger batch gains "
        "little. Its attention reads each request's KV cache, and --kv-cache-dtype with an fp8 "
        "type halves those bytes.",
        "decode, attention": "A decode step reads all weights and each request's KV cache for one "
        "token a request, so memory bandwidth bounds it. A larger batch or speculative decoding "
        "shares the weights' reads, and --kv-cache-dtype with an fp8 type halves attention's.",
        "decode, many": "A decode step has so many tokens that FLOPs bound a dense model's "
        "matmuls, so a larger batch gains little.",
        "decode": "A decode step reads the weights for one token a request, so memory bandwidth "
        "bounds it.",
        "prefill, few": "A prefill has so few tokens that reading the weights bounds it, so more "
        "requests at once cost little.",
        "prefill": "A prefill is bound by its FLOPs, so a larger batch gains little. A prefix "
        "cache saves the tokens that requests share, and more GPUs shorten a request's wait.",
        "mixed, few": "A mixed step has so few tokens that reading the weights bounds it, so more "
        "requests at once cost little.",
        "mixed, sglang": _MIXED.format("--chunked-prefill-size"),
        "mixed": _MIXED.format("--max-num-batched-tokens"),
        "": "A decode is bound by reading the weights, which a larger batch shares. A prefill is "
        "bound by its FLOPs, which a prefix cache saves.",
    },
    # Nor this, but how to get a server's floor.
    "shapes": {
        "sglang": _SHAPES.format("--disable-cuda-graph", "record_shapes"),
        "": _SHAPES.format("--enforce-eager", "torch_profiler_record_shapes"),
    },
    "straggler": {
        "": "Compare its rows in `query idle` and `query host_ops` with another rank's. Late "
        "launches point to its host, and longer kernels to its device or its share of the data."
    },
    "exposed_transfer": {
        "pageable": "Pin the memory, which is faster to copy, and copy on another stream under "
        "compute. Or keep the data on the device.",
        "pinned": "Copy on another stream under compute, or keep the data on the device.",
        "kernel, stores, last": "Store each tile of the result as soon as it is ready, so that "
        "only a small one is left for the end.",
        "kernel, loads, first": "Load it in tiles, and start to compute after the first.",
        "kernel, saturated": "Such transfers already run under the compute before them, so move "
        "fewer bytes: use a smaller type, or do more work with each tile.",
        "kernel, stores": "Store each tile while the next one computes, from a second buffer.",
        "kernel, loads": "Load the next tile while this one computes, into a second buffer.",
        "": "Start it sooner, under compute, or keep the data where it is used.",
    },
    "round_trip": {
        "": "Keep them on chip: fuse the step that writes them with the one that reads them, in "
        "tiles that fit."
    },
    "reloaded": {"": "Load them once and keep them on chip, or order the loops to reuse them."},
    "starved": {
        "lock": "Give the buffer behind the lock another slot, so that it fills while the core "
        "computes. If it has two, speed up what fills or drains it.",
        "": "Start what it waits for sooner, or give it other work to do meanwhile.",
    },
    "late_start": {
        "": "Send the first tile before any other data, or make it smaller. "
        "Some of this wait may be the launch."
    },
    "take_turns": {
        "": "Work in tiles that do not depend on each other, so that one engine starts the next "
        "tile while another finishes this one."
    },
    "exposed_collective": {
        "serving": "Split the model over fewer devices if it fits, and run more copies of it.",
        "": "Overlap it with compute, or exchange fewer bytes.",
    },
    "no_op": {
        "kernel": "Shorten the hand-over between tasks, or use fewer and larger ones. If the chip "
        "works here, the trace does not record it.",
        "in a call": "Do more work in each call. A call's start and end cost time with no op.",
        "short": "These are the short pauses between kernels, so fuse them into fewer.",
        "": "Keep the device fed: launch without waiting for results, and batch small work.",
    },
    "far_from_roofline": {
        "layout": "The convolution changes its tensors' layout each time. Keep the model and its "
        "inputs in torch.channels_last.",
        "unaligned": "Pad the matrices' sizes to multiples of 8, or better of 64.",
        "small": "Each call is too small to fill the device. Use a larger batch.",
        "xla, matrices": "Use sizes that are multiples of 128, in a larger batch, and 16 bits or "
        "fewer.",
        "xla": "XLA has fused what it can. Move fewer bytes: use a smaller type, and avoid "
        "transposes and a last dimension that is no multiple of 128.",
        "pytorch, convolution": "Have the library try its other kernels, with "
        "torch.backends.cudnn.benchmark = True, or use a larger batch.",
        "serving, matrices": "The sizes are aligned, so tune the library's choice of kernel for "
        "them, as PYTORCH_TUNABLEOP_ENABLED=1 does on ROCm.",
        "pytorch, large": "The sizes are aligned, so search for a better kernel: "
        "torch.compile(mode='max-autotune'), or TunableOp on ROCm.",
        "pytorch, matrices": "The sizes are aligned, so use a larger batch, or search for a better "
        "kernel: torch.compile(mode='max-autotune'), or TunableOp on ROCm.",
        "matrices": "Use a larger batch, or search for a better kernel.",
        "fused": "It is fused already. Give it contiguous tensors, or tune its block sizes.",
        "compiled": "It runs outside the compiled code. Compile it too, or give it contiguous "
        "tensors.",
        "pytorch": "Join it to its neighbours with torch.compile, or avoid the transpose, slice or "
        "broadcast that makes it read out of order.",
        "": "Fuse it with its neighbours, or use a layout that reads whole tiles.",
    },
}


def remedy(kind: str, facts: Collection[str] = (), **values: object) -> str:
    """The first of a kind's remedies whose facts all hold."""
    return next(
        words.format(**values)
        for needed, words in _REMEDIES[kind].items()
        if not needed or set(needed.split(", ")) <= set(facts)
    )
