"""What float16 and int8 share: layers, their ranges on the samples, and the choice of those that stay in float."""
