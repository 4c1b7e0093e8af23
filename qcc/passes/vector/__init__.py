"""From the scalar loop nest to vector loops: unrolling, instruction selection and value numbering."""
