"""What the larger steps do: archives in, the maths, archives and models out."""
