//! The two changes to a function's body.
//!
//! - Winch charges one unit of fuel for a `memory.fill` of any size, so a module could work for hours within its
//!   fuel. Cranelift charges by the length. So does a loop before each such instruction.
//! - Winch has no tail calls, and optimizers put them into ordinary programs to save a byte. One to a function that
//!   makes none becomes a call and a return, which costs a single frame. The others may be loops, and stay.
//!
//! Winch refuses what is left of tail calls, and the loop for a length of 64 bits. Cranelift then gets the original.

use std::collections::HashSet;
use std::ops::Range;

use wasm_encoder::{BlockType, Encode, InstructionSink, ValType};
use wasmparser::{FuncToValidate, FunctionBody, Operator, ValidatorResources};

/// A constant length of at most this is not worth a loop.
const SMALL: u32 = 128;
/// The fuel that one round of the loop in [`burn`] takes.
const ROUND: i32 = 8;

pub(super) struct Function<'a> {
    pub index: u32,
    body: FunctionBody<'a>,
    /// Parameters included.
    locals: u32,
    /// Where in the body the instructions begin, and those of interest.
    code: usize,
    places: Vec<(Range<usize>, Instruction)>,
}

enum Instruction {
    /// Its last operand says how much it does.
    Bulk,
    TailCall(u32),
}

impl<'a> Function<'a> {
    pub fn read(function: FuncToValidate<ValidatorResources>, body: FunctionBody<'a>) -> wasmtime::Result<Self> {
        use Operator::{MemoryCopy, MemoryFill, MemoryInit, TableCopy, TableFill, TableGrow, TableInit};
        let mut validator = function.into_validator(Default::default());
        validator.read_locals(&mut body.get_binary_reader())?;
        let (mut operators, start) = (body.get_operators_reader()?, body.range().start);
        let (code, mut places, mut small) = (operators.original_position() - start, Vec::new(), false);
        while !operators.eof() {
            let (operator, at) = operators.read_with_offset()?;
            let instruction = match operator {
                Operator::ReturnCall { function_index } => Some(Instruction::TailCall(function_index)),
                _ if small => None,
                MemoryCopy { .. } | MemoryFill { .. } | MemoryInit { .. } => Some(Instruction::Bulk),
                TableCopy { .. } | TableFill { .. } | TableGrow { .. } | TableInit { .. } => Some(Instruction::Bulk),
                _ => None,
            };
            places.extend(instruction.map(|it| (at - start..operators.original_position() - start, it)));
            small = matches!(operator, Operator::I32Const { value } if value.cast_unsigned() <= SMALL);
        }
        Ok(Self { index: validator.index(), locals: validator.len_locals(), body, code, places })
    }

    pub fn makes_tail_call(&self) -> bool {
        self.places.iter().any(|(_, instruction)| matches!(instruction, Instruction::TailCall(_)))
    }

    pub fn rewritten(&self, tail_callers: &HashSet<u32>) -> wasmtime::Result<Vec<u8>> {
        let old = self.body.as_bytes();
        if self.places.is_empty() {
            return Ok(old.to_vec());
        }
        // One more local, after the others, counts lengths down.
        let (mut new, groups) = (Vec::with_capacity(old.len()), self.body.get_locals_reader()?);
        (groups.get_count() + 1).encode(&mut new);
        new.extend(&old[groups.original_position() - self.body.range().start..self.code]);
        1u32.encode(&mut new);
        ValType::I32.encode(&mut new);

        let mut copied = self.code;
        for (place, instruction) in &self.places {
            new.extend(&old[std::mem::replace(&mut copied, place.start)..place.start]);
            match instruction {
                Instruction::Bulk => burn(self.locals, InstructionSink::new(&mut new)),
                Instruction::TailCall(callee) if tail_callers.contains(callee) => {}
                Instruction::TailCall(callee) => {
                    InstructionSink::new(&mut new).call(*callee).return_();
                    copied = place.end;
                }
            }
        }
        new.extend(&old[copied..]);
        Ok(new)
    }
}

/// Uses as much fuel as the number on top of the stack, and leaves it there.
fn burn(counter: u32, mut code: InstructionSink<'_>) {
    code.local_tee(counter).loop_(BlockType::Empty);
    code.local_get(counter).i32_const(ROUND).i32_gt_u();
    code.local_get(counter).i32_const(ROUND).i32_sub().local_set(counter);
    code.br_if(0).end();
}
