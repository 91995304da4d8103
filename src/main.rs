/// Most of a large read is page faults and small allocations, and this allocator needs far fewer of the first.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// mimalloc would keep a freed block above this size for another large one, and so hold a state's text to the end.
const LARGEST_KEPT_KIB: std::ffi::c_long = 600;

fn main() -> std::process::ExitCode {
    // SAFETY: it sets a number, and no other thread runs yet.
    unsafe { libmimalloc_sys::mi_option_set(libmimalloc_sys::mi_option_arena_max_object_size, LARGEST_KEPT_KIB) };
    tfleet::cli::main()
}
