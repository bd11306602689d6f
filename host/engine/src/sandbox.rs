//! Runs one call in a new instance, within the limits, and names the limit that stopped it.

use pacer_core::Time;
use parking_lot::{Condvar, Mutex};
use wasmtime::component::{Instance, InstancePre};
use wasmtime::{Config, PoolingAllocationConfig, ResourceLimiter, Store, Trap};

use crate::wasi::Wasi;
use crate::{Failure, FailureKind, LoadError};

/// What a module may use. The defaults suit compiled languages; an interpreter needs more size, memory and fuel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SandboxLimits {
    /// For each call. One unit is about one instruction.
    pub fuel: u64,
    /// Linear memory, for each call.
    pub memory_bytes: usize,
    /// Table elements, for each call.
    pub table_elements: usize,
    /// Native stack. The calling thread must have this much to spare.
    pub stack_bytes: usize,
    pub reply_bytes: usize,
    pub module_bytes: usize,
    /// One policy's settings, as JSON.
    pub settings_bytes: usize,
}

impl Default for SandboxLimits {
    fn default() -> Self {
        Self {
            fuel: 20_000_000,
            memory_bytes: 32 << 20,
            table_elements: 100_000,
            stack_bytes: 512 << 10,
            reply_bytes: 256 << 10,
            module_bytes: 8 << 20,
            settings_bytes: 64 << 10,
        }
    }
}

/// Calls that may run at one time. The pool has room for this many of the largest component that it admits.
const SLOTS: u32 = 16;
const MEMORIES_PER_CALL: u32 = 2;
const TABLES_PER_CALL: u32 = 8;
/// componentize-py links dozens of core modules into one component.
const CORE_INSTANCES_PER_CALL: u32 = 256;
const HANDLES_PER_CALL: usize = 1024;

pub(crate) struct Sandbox {
    pub engine: wasmtime::Engine,
    pub limits: SandboxLimits,
    running: Mutex<u32>,
    slot_freed: Condvar,
}

/// The host's side of one instance.
pub(crate) struct Guest {
    pub wasi: Wasi,
    allowance: Allowance,
}

/// What came of a call, and what the module wrote meanwhile.
pub(crate) struct Outcome<T> {
    pub result: Result<T, Failure>,
    pub output: String,
}

impl Sandbox {
    pub fn new(limits: SandboxLimits) -> Result<Self, LoadError> {
        let mut config = Config::new();
        config
            .consume_fuel(true)
            // Modules come optimized by their own compiler, and every swap and every test run waits for this one.
            .cranelift_opt_level(wasmtime::OptLevel::None)
            .max_wasm_stack(limits.stack_bytes)
            .wasm_backtrace_max_frames(None)
            .generate_address_map(false)
            .native_unwind_info(cfg!(windows))
            // A log written on one machine has to replay on another.
            .cranelift_nan_canonicalization(true)
            .relaxed_simd_deterministic(true);
        let engine = wasmtime::Engine::new(config.clone().allocation_strategy(pool(&limits)))
            .or_else(|error| {
                tracing::warn!("cannot reserve address space for policy instances, so calls are slower: {error:#}");
                wasmtime::Engine::new(config.memory_reservation(limits.memory_bytes as u64))
            })
            .map_err(|error| LoadError::Runtime(format!("{error:#}")))?;
        Ok(Self { engine, limits, running: Mutex::new(0), slot_freed: Condvar::new() })
    }

    /// Waits for a free slot, makes an instance, and gives it to `call`.
    pub fn run<T>(
        &self,
        pre: &InstancePre<Guest>,
        (now, seed): (Time, u64),
        call: impl FnOnce(&mut Store<Guest>, Instance) -> wasmtime::Result<T>,
    ) -> Outcome<T> {
        // Declared before the store, so that the slot is given back only after the instance is.
        let _slot = self.take_slot();
        let allowance = Allowance { memory: self.limits.memory_bytes, table: self.limits.table_elements };
        let mut store = Store::new(&self.engine, Guest { wasi: Wasi::new(now, seed), allowance });
        store.limiter(|guest| &mut guest.allowance);
        store.set_hostcall_fuel(self.limits.reply_bytes);
        store.set_max_component_handles(HANDLES_PER_CALL);
        let result = store
            .set_fuel(self.limits.fuel)
            .and_then(|()| pre.instantiate(&mut store))
            .and_then(|instance| call(&mut store, instance));
        let output = store.data().wasi.output();
        Outcome { result: result.map_err(|error| self.explain(&error, &output)), output }
    }

    fn take_slot(&self) -> Slot<'_> {
        let mut running = self.running.lock();
        self.slot_freed.wait_while(&mut running, |running| *running >= SLOTS);
        *running += 1;
        Slot(self)
    }

    fn explain(&self, error: &wasmtime::Error, output: &str) -> Failure {
        let SandboxLimits { fuel, memory_bytes, table_elements, stack_bytes, reply_bytes, .. } = self.limits;
        let cause = error.root_cause().to_string();
        let (kind, message) = match (error.downcast_ref::<Exceeded>(), error.downcast_ref::<Trap>()) {
            (Some(Exceeded::Memory), _) => {
                (FailureKind::Memory, format!("the module's memory grew above the limit of {memory_bytes} bytes"))
            }
            (Some(Exceeded::Table), _) => {
                (FailureKind::Table, format!("the module's tables grew above the limit of {table_elements} elements"))
            }
            (_, Some(Trap::OutOfFuel)) => {
                let message =
                    format!("the module used up its fuel of {fuel}; look for an endless loop, or raise the limit");
                (FailureKind::Fuel, message)
            }
            (_, Some(Trap::StackOverflow)) => {
                let message =
                    format!("stack overflow: the module needs above {stack_bytes} bytes; look for endless recursion");
                (FailureKind::Stack, message)
            }
            // Compilers keep a second stack at the bottom of linear memory.
            (_, Some(Trap::MemoryOutOfBounds)) => {
                (FailureKind::Trap, format!("the module trapped: {cause}, as after a stack overflow"))
            }
            // Wasmtime keeps this error's type private. A test pins the text.
            (_, None) if cause.contains("fuel allocated for hostcalls") => {
                (FailureKind::ReplyTooLarge, format!("the module's reply is above the limit of {reply_bytes} bytes"))
            }
            _ if output.is_empty() => (FailureKind::Trap, format!("the module trapped: {cause}")),
            _ => {
                let last_words = &output[output.ceil_char_boundary(output.len().saturating_sub(768))..];
                (FailureKind::Trap, format!("the module trapped: {} ({cause})", last_words.trim()))
            }
        };
        Failure::new(kind, message)
    }
}

fn pool(limits: &SandboxLimits) -> PoolingAllocationConfig {
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(SLOTS)
        .max_component_instance_size(16 << 20)
        .max_core_instances_per_component(CORE_INSTANCES_PER_CALL)
        .total_core_instances(SLOTS * CORE_INSTANCES_PER_CALL)
        .max_core_instance_size(16 << 20)
        .max_memories_per_module(MEMORIES_PER_CALL)
        .max_memories_per_component(MEMORIES_PER_CALL)
        .total_memories(SLOTS * MEMORIES_PER_CALL)
        .max_tables_per_module(TABLES_PER_CALL)
        .max_tables_per_component(TABLES_PER_CALL)
        .total_tables(SLOTS * TABLES_PER_CALL)
        .table_elements(limits.table_elements)
        // Enough for all of a small module, which is then wiped in place and takes no page faults on its next call.
        .linear_memory_keep_resident(192 << 10)
        .table_keep_resident(4 << 10)
        .max_unused_warm_slots(SLOTS / 2)
        .pagemap_scan(wasmtime::Enabled::Auto);
    pool
}

struct Slot<'a>(&'a Sandbox);

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        *self.0.running.lock() -= 1;
        self.0.slot_freed.notify_one();
    }
}

/// What is left to one call, over all its memories and tables.
struct Allowance {
    memory: usize,
    table: usize,
}

/// Stops the call. A mere refusal would reach the author as an allocator's abort, which names no limit.
#[derive(Debug, thiserror::Error)]
enum Exceeded {
    #[error("memory limit")]
    Memory,
    #[error("table limit")]
    Table,
}

impl ResourceLimiter for Allowance {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.memory = self.memory.checked_sub(desired.saturating_sub(current)).ok_or(Exceeded::Memory)?;
        Ok(true)
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.table = self.table.checked_sub(desired.saturating_sub(current)).ok_or(Exceeded::Table)?;
        Ok(true)
    }
}
