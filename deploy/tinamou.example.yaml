# Tinamou's settings. Only models is required; docs/settings.md explains every key.
# Indent with spaces. Put a value that holds punctuation, such as a password, in single quotes.
# After an edit on a card, boot and read tinamou-status.txt. Elsewhere, run: tinamou check

# Letters, digits, '-' and '_'. Without it, the name comes from the board's serial number.
sensor: camargue-01

# The coordinates never leave the sensor. South and west are negative.
site:
  name: Étang de Vaccarès
  latitude: 43.53
  longitude: 4.57
  timezone: Europe/Paris

# Paths to bundles, starting at this file's folder. Several run together. This makes one for your place:
# tinamou-tools import-birdnet --latitude 43.53 --longitude 4.57 --output birdnet
models: [birdnet]

microphone:
  device: auto
  channel: 1

# Or, for one: [sunrise-1h to sunrise+3h, 18:00 to 20:00, 1min every 5min]
schedule: always

window: 5min

# Where the scores are kept. To try it as yourself, without the service, write: state
state_dir: /var/lib/tinamou

# To publish, remove the '# ' from the next four lines. Without them, scores stay on the card.
# mqtt:
#   url: mqtts://broker.example.org:8883
#   username: camargue-01
#   password: 'secret'

# On a card: Wi-Fi, unless Raspberry Pi Imager has set it up.
# wifi:
#   name: 'Field station'
#   password: 'eight or more characters'
#   country: FR

# The real-time clock: none, ds3231 or pi5. Without a network, only this gives true dates.
rtc: none

# On a data plan that is paid by the byte, write: metered
link: unmetered

# A message at once when one of these is detected.
# alerts:
#   watch: [Oriolus oriolus]
#   cooldown: 15min

# In place of the model's own thresholds.
# thresholds:
#   Turdus merula: 0.7
