"""With a frozen backbone, each image is embedded once, and only the heads are trained."""
