//! A proxy between the desks and the server.
