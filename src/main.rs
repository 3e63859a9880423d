/// Reading a trace is mostly small allocations, made on one thread and freed on another. Huge pages are off: with them, all
/// of a silent stream's buffers would be resident, and an idle process would take 5 MiB more.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    tooltap::cli::main()
}
