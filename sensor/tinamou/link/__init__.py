"""Sends the sensor's messages to an MQTT broker."""
