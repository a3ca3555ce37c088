"""The objective J of a design and a structure, with its gradient and Hessian."""
