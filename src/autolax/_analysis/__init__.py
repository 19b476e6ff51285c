"""Abstract domains for integers, shared by the runtime and the optimiser. They know neither, nor jaxprs."""
