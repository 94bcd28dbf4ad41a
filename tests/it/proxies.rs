//! A proxy between the desks and the server.

mod nginx;
mod stalls;
mod statuses;
