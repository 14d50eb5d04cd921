//! An HTTP reverse proxy that pipelines requests where it pays and is safe.
