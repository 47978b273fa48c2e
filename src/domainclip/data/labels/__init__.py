"""Finding the labels, parts and patients of a user's images in tables, folder names and DICOM headers."""
