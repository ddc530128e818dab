"""Features of the window around each voxel, and the habitats that they cluster into."""
