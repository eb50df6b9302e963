//! Ops, regions and values.
//!
//! The file numbers a value by its place in the open regions. Each region states how many it has,
//! and the numbers start again in one that is isolated from those around it.

use std::mem::take;
use std::ops::Range;

use tpubridge_diagnostic::{Result, bail, ensure};

use super::Decoder;
use super::sections::since;
use crate::{Attribute, Block, Dictionary, Operation, ValueId};

/// The parts that an op has.
pub const ATTRIBUTES: u8 = 1;
pub const RESULTS: u8 = 2;
pub const OPERANDS: u8 = 4;
const SUCCESSORS: u8 = 8;
pub const REGIONS: u8 = 16;
const USE_LIST_ORDERS: u8 = 32;
const PROPERTIES: u8 = 64;

/// The places in the scope that a region has yet to fill.
type Room = Range<usize>;

impl Decoder<'_> {
    pub(super) fn top_level(&mut self) -> Result<Vec<Operation>> {
        self.within(self.tables.ops, |decoder| decoder.block(0..0)).map(|block| block.ops)
    }

    /// `None` for a region with no block, such as that of a function that is only declared.
    fn region(&mut self) -> Result<Option<Block>> {
        match self.unsigned()? {
            0 => return Ok(None),
            1 => {}
            _ => bail!(Unsupported, "a region must have one block only"),
        }
        let (outer, count) = (self.scope.len(), self.input.count()?);
        // Each value takes a byte of the ops' section, so all regions together can't have more.
        self.stated_values += count;
        if self.stated_values > self.tables.ops.rest().len() {
            return Err(self.damaged("the regions state too many values"));
        }
        self.scope.resize(outer + count, None);
        let block = self.block(outer..outer + count)?;
        self.scope.truncate(outer);
        Ok(Some(block))
    }

    fn block(&mut self, mut room: Room) -> Result<Block> {
        let (count, has_args) = self.input.flagged()?;
        let mut block = Block::default();
        if has_args {
            let types = self.list(|decoder| {
                let (ty, has_location) = match decoder.tables.version < since::OPTIONAL_LOCATIONS {
                    true => (decoder.unsigned()?, true),
                    false => decoder.input.flagged()?,
                };
                has_location.then(|| decoder.location_index()).transpose()?;
                decoder.type_at(ty)
            })?;
            if self.tables.version >= since::USE_LIST_ORDERS && self.byte()? != 0 {
                self.skip_use_list_orders(types.len())?;
            }
            block.args = self.define(&mut room, types.len())?.zip(types).collect();
        }
        for _ in 0..self.input.fitting(count)? {
            let mut op = self.nested(Self::operation)?;
            op.results = self.define(&mut room, op.result_types.len())?;
            block.ops.push(op);
        }
        Ok(block)
    }

    fn define(&mut self, room: &mut Room, count: usize) -> Result<Range<ValueId>> {
        let values = self.next_value..self.next_value + count;
        self.next_value = values.end;
        for value in values.clone() {
            let place = room
                .next()
                .ok_or_else(|| self.damaged("a region has more values than it states"))?;
            self.scope[place] = Some(value);
        }
        Ok(values)
    }

    fn operation(&mut self) -> Result<Operation> {
        self.op_count += 1;
        let mut op = Operation {
            offset: self.input.position(),
            line: self.op_count,
            ..Operation::default()
        };
        let name = self.input.index(self.tables.op_names.len(), "op")?;
        op.name = self.tables.op_names[name].name.clone();
        let parts = self.byte()?;
        let has = |part: u8| parts & part != 0;
        op.location = Some(self.location_index()?);
        if has(ATTRIBUTES) {
            self.extend(&mut op.attributes)?;
        }
        if has(PROPERTIES) {
            let content = *self.input.item(&self.tables.properties, "set of properties")?;
            self.within(content, |decoder| decoder.properties(name, &mut op.attributes))?;
        }
        if has(RESULTS) {
            op.result_types = self.list(Self::ty)?;
        }
        if has(OPERANDS) {
            op.operands = self.list(|decoder| {
                let value = *decoder.input.item(&decoder.scope, "value")?;
                value.ok_or_else(|| decoder.damaged("a value is used before it is defined"))
            })?;
        }
        ensure!(
            !has(SUCCESSORS),
            Unsupported,
            "`{}` jumps, but a region must have one block only",
            op.name
        );
        if has(USE_LIST_ORDERS) {
            self.skip_use_list_orders(op.result_types.len())?;
        }
        if has(REGIONS) {
            op.regions = self.regions()?;
        }
        Ok(op)
    }

    /// Adds the entries of an attribute that must be a dictionary.
    pub(super) fn extend(&mut self, attributes: &mut Dictionary) -> Result<()> {
        let Attribute::Dictionary(entries) = self.attribute()? else {
            return Err(self.damaged("an op's attributes are not a dictionary"));
        };
        attributes.0.extend_from_slice(&entries.0);
        Ok(())
    }

    fn regions(&mut self) -> Result<Vec<Block>> {
        let (count, is_isolated) = self.input.flagged()?;
        let count = self.input.fitting(count)?;
        let all =
            |decoder: &mut Self| (0..count).filter_map(|_| decoder.region().transpose()).collect();
        if !is_isolated {
            return all(self);
        }
        let outer = take(&mut self.scope);
        // A section of their own lets other readers put these regions off.
        let regions = match self.tables.version >= since::LAZY_REGIONS {
            true => self.input.section().and_then(|(_, section)| self.within(section, all)),
            false => all(self),
        };
        self.scope = outer;
        regions
    }

    /// The order in which `values` list their uses, which changes no meaning.
    fn skip_use_list_orders(&mut self, values: usize) -> Result<()> {
        for _ in 0..if values > 1 { self.input.count()? } else { 1 } {
            if values > 1 {
                self.input.index(values, "value")?;
            }
            let (uses, _) = self.input.flagged()?;
            (0..self.input.fitting(uses)?).try_for_each(|_| self.unsigned().map(drop))?;
        }
        Ok(())
    }
}
