/// Most of a large read is page faults and small allocations, and this allocator needs far fewer of the first.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    tfleet::cli::main()
}
