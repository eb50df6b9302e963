//! Sound models with words dropped, repeated or swapped. `fuzz/` does this at length.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tpubridge_graph::{Summary, explain, load};

use crate::{file, graph, request, sound, unary_function};

const MLIR: &str = r#"!t = tensor<2xf32> !v = tensor<!tf_type.resource<!t>>
func.func @main(%v: !v, %x: !t, %p: tensor<i1>) -> (!t, !t) {
  %c = "tf.Const"() <{value = dense<[1.0, 0x7F800000]> : !t}> : () -> !t loc("a.py":1:1)
  %0 = tf_executor.graph {
    %f, %t, %c0 = tf_executor.Switch %x, %p : !t
    %e, %c1 = tf_executor.Enter %f frame "l" constant : !t
    %n, %token, %c2 = tf_executor.NextIteration.Source : !t
    %m:3 = tf_executor.Merge %e, %n : !t
    %c3 = tf_executor.island(%m#2) wraps "tf.AssignVariableOp"(%v, %t) : (!v, !t) -> ()
    tf_executor.NextIteration.Sink[%token] %m#0 : !t
    tf_executor.fetch %m#0, %c3 : !t, !tf_executor.control
  }
  %1:2 = tf_device.replicate([%0, %c] as %own: !t) {n = 2 : i32} {
    %2 = "tf.IfRegion"(%p) ({ "tf.Yield"(%own) : (!t) -> () }, {
      %3 = call @same(%x) : (!t) -> !t
      "tf.Yield"(%3) : (!t) -> ()
    }) : (tensor<i1>) -> !t
    tf_device.return %2 : !t
  }
  return %1#0, %1#1 : !t, !t
}
func.func private @same(%x: !t) -> !t { return %x : !t }"#;

const GRAPH: &str = "
    v = VariableV2() dtype=FLOAT shape=[2]
    read = Identity(v) T=FLOAT
    p = Placeholder() dtype=BOOL shape=[]
    gate = RefSwitch(v, p) T=FLOAT
    seen = Switch(read, p) T=FLOAT
    add = AssignAdd(gate:1, seen:1) T=FLOAT
    call = F(add, ^read)
    y = Merge(call, seen) T=FLOAT N=2";

#[test]
fn no_mutation_of_a_text_model_panics() {
    let function = unary_function("F", "n = Neg(x) T=FLOAT", "n:y:0");
    let text = format!("{} library {{ {function} }}", graph(GRAPH));
    let mut rng = StdRng::seed_from_u64(0);
    for (model, fetches) in [(MLIR, &[][..]), (&text, &["y"])] {
        sound(&request(model, fetches));
        let words: Vec<&str> =
            model.split_inclusive([' ', '\n', '(', ')', '<', '>', ',', '\'']).collect();
        let mut imported = 0;
        for _ in 0..1000 {
            let mut words = words.clone();
            let (at, other) = (rng.random_range(..words.len()), rng.random_range(..words.len()));
            // A word that starts and ends alike is likely to keep the syntax whole.
            let ends = |word: &str| (word.starts_with('%'), word.bytes().last());
            let alike = words[other..].iter().find(|word| ends(word) == ends(words[at]));
            words[at] = match rng.random_range(0..6) {
                0 => "",
                1 => words[other],
                _ => alike.unwrap_or(&words[at]),
            };
            let (mutated, name) = (words.concat(), "model");
            let request = request(&mutated, fetches);
            let is_readable = Summary::of(&file(name, &mutated), &[]).is_ok();
            match load(&request) {
                Ok(program) => {
                    assert!(is_readable && program.inputs.len() == program.entry.params.len());
                    imported += 1;
                }
                Err(problems) => {
                    assert!(explain(&request, problems).to_string().starts_with("error["))
                }
            }
        }
        assert!(imported > 100, "only {imported} mutations got past the parser");
    }
}
