//! Delivery to several destinations.
