"""The calls of rocke's builder that pyir does not have, and why."""

_BY_REASON = {
    "it needs gfx1250, which is no target": """
        set_cluster_dims cluster_id cluster_size cluster_barrier cluster_load cluster_load_async_to_lds
        cluster_workgroup_id cluster_workgroup_flat_id cluster_workgroup_max_id cluster_workgroup_max_flat_id
        wmma_gfx1250_f32_16x16x32_f16 wmma_gfx1250_f32_16x16x32_bf16
        wmma_gfx1250_f32_16x16x64_fp8_fp8 wmma_gfx1250_f32_16x16x64_fp8_bf8
        wmma_gfx1250_f32_16x16x64_bf8_fp8 wmma_gfx1250_f32_16x16x64_bf8_bf8
        tensor_load_to_lds tensor_store_from_lds tdm_descriptor_2d s_wait_tensorcnt
        s_barrier_init s_barrier_join s_barrier_leave s_barrier_signal s_barrier_signal_var s_barrier_wait
        s_wakeup_barrier ds_read_tr16_b128 global_load_tr16_b128 av_load_b128 av_store_b128
        enable_scalar_prefetch s_prefetch_data s_buffer_prefetch_data global_prefetch flat_prefetch
    """,
    "it is a raw instruction, which the verifier and the simulator cannot follow": """
        inline_asm inline_asm_multi s_alloc_vgpr s_clause s_delay_alu s_prefetch_inst s_setreg s_wait_alu s_wait_event
        s_wait_xcnt
    """,
    "it edits the mask of active lanes; branch with scf_if or scf_if_else": """
        exec_and_saveexec exec_or exec_or_saveexec exec_xor
    """,
    "pyir has no scaled, fp6 or fp4 matrix instructions": """
        mfma_scale_f32_16x16x128_f8f6f4 mfma_f32_16x16x128_fp4fp6fp8
    """,
    "it gives a lane no address of its own; use smem_store_vN": "smem_store_distributed",
}
REFUSED = {name: reason for reason, names in _BY_REASON.items() for name in names.split()}
