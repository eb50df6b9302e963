//! XLA's dimension numbers, in both directions, since some graphs hold them as attributes.

use tpubridge_proto::xla::{
    ConvolutionDimensionNumbers, DotDimensionNumbers, GatherDimensionNumbers,
    ScatterDimensionNumbers,
};

use crate::{Convolution, DotAxes, IndexMap};

/// One axis or a list of them, in the other form. A negative axis becomes one that no tensor has.
pub(super) trait Recast<T> {
    fn recast(&self) -> T;
}

macro_rules! recast {
    ($($from:ty => $to:ty),*) => {$(
        impl Recast<$to> for $from {
            fn recast(&self) -> $to {
                *self as $to
            }
        }
    )*};
}

recast!(i64 => usize, usize => i64);

impl<T, U: Recast<T>> Recast<Vec<T>> for Vec<U> {
    fn recast(&self) -> Vec<T> {
        self.iter().map(U::recast).collect()
    }
}

/// Pairs each field of a message with its place in our own type.
macro_rules! correspond {
    ($message:ident, $own:ty { $($field:ident: $(.$name:ident $([$side:literal])?)+,)* }) => {
        impl From<$message> for $own {
            fn from(message: $message) -> $own {
                let mut own = <$own>::default();
                $(own $(.$name $([$side])?)+ = message.$field.recast();)*
                own
            }
        }

        impl From<&$own> for $message {
            fn from(own: &$own) -> $message {
                $message { $($field: own $(.$name $([$side])?)+.recast(),)* }
            }
        }
    };
}

correspond!(DotDimensionNumbers, DotAxes {
    lhs_batch_dimensions: .batch[0],
    rhs_batch_dimensions: .batch[1],
    lhs_contracting_dimensions: .contracted[0],
    rhs_contracting_dimensions: .contracted[1],
});

correspond!(GatherDimensionNumbers, IndexMap {
    offset_dims: .window_axes,
    collapsed_slice_dims: .collapsed,
    start_index_map: .indexed,
    index_vector_dim: .vector_axis,
    operand_batching_dims: .operand_batch,
    start_indices_batching_dims: .indices_batch,
});

correspond!(ScatterDimensionNumbers, IndexMap {
    update_window_dims: .window_axes,
    inserted_window_dims: .collapsed,
    scatter_dims_to_operand_dims: .indexed,
    index_vector_dim: .vector_axis,
    input_batching_dims: .operand_batch,
    scatter_indices_batching_dims: .indices_batch,
});

correspond!(ConvolutionDimensionNumbers, Convolution {
    input_batch_dimension: .input.outer,
    input_feature_dimension: .input.inner,
    input_spatial_dimensions: .input.spatial,
    kernel_output_feature_dimension: .kernel.outer,
    kernel_input_feature_dimension: .kernel.inner,
    kernel_spatial_dimensions: .kernel.spatial,
    output_batch_dimension: .output.outer,
    output_feature_dimension: .output.inner,
    output_spatial_dimensions: .output.spatial,
});
