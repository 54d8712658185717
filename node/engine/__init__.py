"""The one door to TensorFlow and Keras. What goes in and out are NumPy arrays."""
