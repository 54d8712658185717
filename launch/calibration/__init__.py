"""Device profiles that are measured: `fedrig calibrate`, and the slow-downs that follow."""
